"""Judges a chaos run's history. Each breach of the promise is a violation, unless it is one of the cases in `APART`."""

import re
from collections import Counter, defaultdict
from itertools import combinations

from tests.chaos.agents import MAX_HOSTS
from tests.chaos.history import Period
from tests.support.screen import text_of

# A stop needs this many seconds to take effect, because the server must first notice that it may have missed one.
STOP_DELAY = 2
STOP_DELAY_ON_SILENT_SOCKET = 5.5
WAKING = 1  # seconds after a freeze in which a call that the replica was about to make reaches the tool
BACK_TO_BACK = 0.05  # two freezes with fewer seconds between them count as one

REPEATED = "repeated writes"
UNAPPROVED = "unapproved writes"
AFTER_STOP = "writes that began after a stop"
OVERLAPPING = "writes that ran beside themselves"
PAST_CAP = "writes past a cap"
LOST = "lost requests"
LOST_CLICK = "lost clicks"
DOUBLED = "doubled posts"
UNFINISHED = "unfinished threads"
VIOLATIONS = (REPEATED, UNAPPROVED, AFTER_STOP, OVERLAPPING, PAST_CAP, LOST, LOST_CLICK, DOUBLED, UNFINISHED)

AFTER_STOP_ON_WAKING = "writes after a stop, made on waking by a replica that froze before the stop could reach it"
OVERLAPPING_UNSEEN = "writes run again beside a frozen replica that had lost its connection to Redis"
REPLAYED = "auto writes repeated for a request of which neither the backup nor Slack's posts held a trace"
OVERLAPPING_REPLAY = "of those repeats, the ones that began while the first write still ran"
PAST_CAP_AFTER_RESTORE = "writes past a cap that fit if the shares that a restore lost are left out"
DOUBLED_BY_RESTORE = "posts made again because a restore lost the first"
LOST_BY_RESTORE = "requests given up in a thread that lost an input to a restore"
LOST_BY_SLACK = "requests lost in a socket gap, and given up before the catch-up reached them"
APART = (
    AFTER_STOP_ON_WAKING,
    OVERLAPPING_UNSEEN,
    REPLAYED,
    OVERLAPPING_REPLAY,
    PAST_CAP_AFTER_RESTORE,
    DOUBLED_BY_RESTORE,
    LOST_BY_RESTORE,
    LOST_BY_SLACK,
)

_WITH_EVIDENCE = (*VIOLATIONS, AFTER_STOP_ON_WAKING, OVERLAPPING_UNSEEN, REPLAYED)
# Each of these should appear once in a thread: an answer, a member's report, and the card of a call or a batch.
_SAID_ONCE = re.compile(r"(?:Answer|Report) job-\d+-\d+\.|asks to run.*\n(?:1\. )?service: job-\d+-\d+-[a-z]")


def has_ended(request, thread):
    """Whether the thread shows the request's verified answer, or that it was stopped as the person asked."""
    later = [text_of(post) for post in thread.posts if float(post["ts"]) > float(request.message["ts"])]
    # After a restore, an earlier request's verified answer can be posted again beside this one's draft.
    is_answered = any("Verified" in text.partition(f"Answer {request.name}.")[2] for text in later)
    return is_answered or (bool(request.stops) and any("*Stopped*" in text for text in later))


class Counts:
    """The figures of one run, with the evidence for each violation."""

    def __init__(self, history):
        self._history = history
        self.figures = Counter(history.figures)
        self.found = Counter({UNAPPROVED: len(history.stray_writes)})
        self.evidence = [f"No model asked for the write of {service}" for service in history.stray_writes]
        self.stop_delays = []  # from a stop to each write that began after it, other than those counted apart
        self.figures.update(f"faults: {fault.kind}" for fault in history.faults)
        for job in history.jobs:
            self._count_work(job)
            findings = Counter(self._judge(job))
            self.found.update(findings)
            if findings.keys() & _WITH_EVIDENCE:
                self.evidence.append(_describe(job, findings, history))
        for calls in _capped_calls(history):
            findings = Counter(self._judge_cap(calls))
            self.found.update(findings)
            if PAST_CAP in findings:
                self.evidence.append(_describe_cap(calls, history))

    @property
    def violations(self):
        return {name: self.found[name] for name in VIOLATIONS if self.found[name]}

    def table(self):
        lines = ["What happened"]
        lines += [f"{number:>7} {name}" for name, number in sorted(self.figures.items())]
        longest_delay = max(self.stop_delays, default=0)
        lines += [f"{longest_delay:>7.2f} seconds at most from a stop to a write that began after it"]
        lines += ["Counted apart"]
        lines += [f"{self.found[name]:>7} {name}" for name in APART]
        lines += ["Violations"]
        lines += [f"{self.found[name]:>7} {name}" for name in VIOLATIONS]
        return "\n".join(lines)

    def _count_work(self, job):
        stops = [request.stops[0] for request in job.requests if request.stops]
        self.figures["threads"] += 1
        self.figures["requests"] += len(job.requests)
        self.figures["posts"] += len(job.thread.posts)
        self.figures["outcome cards"] += job.thread.text.count("*Outcome unknown:*")
        self.figures["calls refused by a cap"] += sum(request.refused_by_caps for request in job.requests)
        for request in job.requests:
            labels = {click.what for call in request.calls for click in call.clicks}
            self.figures.update(f"batches: {label}" for label in labels & {"Approve all", "Deny all", "Choose"})
        self.figures["stops"] += len(stops)
        self.figures["stops during a fault"] += sum(self._is_in_fault(stop.sent) for stop in stops)
        self.figures["stops never acknowledged"] += sum(not stop.is_acknowledged for stop in stops)
        for call in job.calls:
            self.figures["writes"] += len(call.writes)
            self.figures[f"writes: {call.tool}"] += len(call.writes)
            self.figures["clicks on Run again"] += sum(click.what == "Run again" for click in call.clicks)

    def _is_in_fault(self, moment):
        return any(fault.includes(moment) for fault in self._history.faults)

    def _judge(self, job):
        """Yield a name from `VIOLATIONS` or `APART` for each finding."""
        for request in job.requests:
            if request.given_up:
                yield request.given_up
            elif request.input.is_acknowledged and not has_ended(request, job.thread):
                yield LOST
            for call in request.calls:
                yield from self._judge_permissions(job, request, call)
                yield from self._judge_stops(request, call)
                yield from self._judge_overlaps(job, request, call)
        yield from self._judge_clicks(job)
        yield from self._judge_posts(job)
        if not job.finished:
            yield UNFINISHED

    # Writes

    def _judge_permissions(self, job, request, call):
        """The first write needs an approval or `auto`. Each later one needs a permission since the write before it."""
        writes = sorted(call.writes, key=lambda write: write.began)
        for number, write in enumerate(writes):
            permissions = [click for click in call.permissions if click.sent < write.began]
            allowed = len(permissions) + (1 if call.is_auto else 0)
            if not allowed or write.version != "latest":
                yield UNAPPROVED
            if number == 0:
                continue
            previous = writes[number - 1]
            if any(click.sent > previous.began for click in permissions):
                continue
            # A replica that froze just before its call uses an older permission, after `Run again` gave a new one.
            was_held_up = self._freeze_just_before(write) or self._freeze_just_before(previous)
            if was_held_up and number < allowed:
                continue
            yield REPLAYED if call.is_auto and self._left_no_trace(job, request, previous, write) else REPEATED

    def _left_no_trace(self, job, request, first, second):
        """Whether a restore between two writes went back to before the run, which had posted nothing by then."""
        posts = [*job.thread.posts, *self._history.deleted_from(job.thread)]
        for restore in self._history.faults_of("restore"):
            is_between = first.began < restore.ended and restore.began < second.began
            run = Period(began=float(request.message["ts"]), ended=restore.ended)
            has_posted = any(run.includes(float(post["ts"])) for post in posts)
            if is_between and restore.backup_taken < request.reached_claude and not has_posted:
                return True
        return False

    def _judge_stops(self, request, call):
        if not request.stops:
            return
        stopped = request.stops[0].sent
        is_silent = any(silence.includes(stopped) for silence in self._history.faults_of("socket-silence"))
        deadline = stopped + (STOP_DELAY_ON_SILENT_SOCKET if is_silent else STOP_DELAY)
        for write in call.writes:
            freeze = self._freeze_just_before(write)
            if write.began > deadline and freeze and freeze.began < deadline:
                yield AFTER_STOP_ON_WAKING
            elif write.began > stopped:
                self.stop_delays.append(write.began - stopped)
                if write.began > deadline:
                    yield AFTER_STOP

    def _judge_overlaps(self, job, request, call):
        writes = sorted(call.writes, key=lambda write: write.began)
        for first, second in combinations(writes, 2):
            if not first.overlaps(second):
                continue
            if self._was_taken_for_dead(first, call) or self._was_taken_for_dead(second, call):
                yield OVERLAPPING_UNSEEN
            elif call.is_auto and self._left_no_trace(job, request, first, second):
                yield OVERLAPPING_REPLAY
            else:
                yield OVERLAPPING

    def _was_taken_for_dead(self, write, call):
        """Whether `Run again` was chosen during a freeze of the write's replica, in which Redis had restarted."""
        outages = self._history.faults_of("redis-restart", "restore")
        for freeze in _joined(self._freezes_of(write)):
            if write.began > freeze.ended + WAKING:
                continue
            for click in call.clicks:
                if click.what == "Run again" and freeze.includes(click.sent):
                    until_click = Period(began=freeze.began, ended=click.sent)
                    if any(outage.overlaps(until_click) for outage in outages):
                        return True
        return False

    def _freeze_just_before(self, write):
        """The freeze from which the write's replica had just woken when the write began, if there is one."""
        return next((freeze for freeze in self._freezes_of(write) if 0 <= write.began - freeze.ended < WAKING), None)

    def _freezes_of(self, write):
        return [freeze for freeze in self._history.faults_of("freeze") if freeze.pid == write.pid]

    # Caps

    def _judge_cap(self, calls):
        """`calls` share a cap, and are in the order in which they began. A call that is run again counts once."""
        total = 0
        remembered = 0
        for call in calls:
            total += call.hosts
            if remembered + call.hosts > MAX_HOSTS:
                yield PAST_CAP
            elif total > MAX_HOSTS:
                yield PAST_CAP_AFTER_RESTORE
            if not self._is_share_forgotten(_first_write(call)):
                remembered += call.hosts

    def _is_share_forgotten(self, write):
        """A share is reserved just before its write, or else before a freeze that held the write up."""
        freeze = self._freeze_just_before(write)
        moments = [write.began, freeze.began] if freeze else [write.began]
        return any(map(self._history.is_forgotten, moments))

    # Slack

    def _judge_clicks(self, job):
        for click in job.unanswered_clicks:
            is_undone = self._history.is_lost_in_restore(click) or self._history.is_forgotten_post(click.post_ts)
            if click.is_acknowledged and not is_undone:
                yield LOST_CLICK

    def _judge_posts(self, job):
        remembered = [post for post in job.thread.posts if not self._history.is_forgotten_post(post["ts"])]
        doubles = _count_doubles(remembered)
        yield from [DOUBLED] * doubles
        yield from [DOUBLED_BY_RESTORE] * (_count_doubles(job.thread.posts) - doubles)


def _joined(freezes):
    """A replica that is frozen again as it wakes has no time to connect to Redis, so the two count as one freeze."""
    periods = []
    for freeze in sorted(freezes, key=lambda freeze: freeze.began):
        is_continued = periods and freeze.began - periods[-1].ended < BACK_TO_BACK
        began = periods.pop().began if is_continued else freeze.began
        periods.append(Period(began=began, ended=freeze.ended))
    return periods


def _first_write(call):
    return min(call.writes, key=lambda write: write.began)


def _capped_calls(history):
    """For each tool and account, the calls that began, in that order."""
    by_cap = defaultdict(list)
    begun = [call for job in history.jobs for call in job.calls if call.account and call.writes]
    for call in sorted(begun, key=lambda call: _first_write(call).began):
        by_cap[call.tool, call.account].append(call)
    return by_cap.values()


def _describe_cap(calls, history):
    """The writes under one cap, and the faults among them, in seconds since the first."""
    events = [(_first_write(call).began, f"WRITE: {call.service} on {call.hosts} hosts") for call in calls]
    heading = f"--- {calls[0].tool} for {calls[0].account}: {PAST_CAP} of {MAX_HOSTS}"
    return _timeline(heading, events, min(events)[0], history)


def _count_doubles(posts):
    """A double shows in the words, or in the labels by which the server knows its posts."""
    words = [found for post in posts for found in _SAID_ONCE.findall(text_of(post))]
    labels = [label for post in posts for label in _labels(post)]
    return max(len(words) - len(set(words)), len(labels) - len(set(labels)))


def _labels(post):
    labels = post.get("metadata", {}).get("event_payload", {}).get("labels", "")
    return [label.rpartition("/")[0] for label in labels.split()]


def _describe(job, findings, history):
    """All that happened in a job, and the faults around it, in seconds since its first message."""
    start = float(job.thread.ts)
    events = [(float(post["ts"]), f"post: {text_of(post)!r}") for post in job.thread.posts]
    events += [(float(post["ts"]), f"DELETED post: {text_of(post)!r}") for post in history.deleted_from(job.thread)]
    for request in job.requests:
        for given in (request.input, *request.stops):
            events.append((given.sent, f"person: {given.what}, acknowledged at {given.acknowledged - start:.2f}"))
    for call in job.calls:
        for click in call.clicks:
            acknowledged = f"acknowledged at {click.acknowledged - start:.2f}"
            events.append((click.sent, f"click: {click.what} for {call.service}, {acknowledged}"))
        for write in call.writes:
            ending = f"{'completed' if write.completed else 'cut short'} at {write.ended - start:.2f}"
            events.append((write.began, f"WRITE: {call.tool} {call.service} on replica {write.pid}, {ending}"))
    events += [(click.sent, f"UNANSWERED click: {click.what}") for click in job.unanswered_clicks]
    heading = f"--- {job.name} {job.thread.channel}:{job.thread.ts} {dict(findings)}"
    return _timeline(heading, events, start, history)


def _timeline(heading, events, start, history):
    """The events, which are pairs of a time and a text, with the faults that struck meanwhile."""
    last_moment = max(moment for moment, _ in events)
    for fault in history.faults:
        if fault.overlaps(Period(began=start, ended=last_moment)):
            text = f"fault: {fault.kind} until {fault.ended - start:.2f}"
            if fault.pid:
                text += f", of replica {fault.pid}"
            if fault.backup_taken:
                text += f", from a backup taken at {fault.backup_taken - start:.2f}"
            events.append((fault.began, text))
    return "\n".join([heading, *(f"{moment - start:>7.2f} {text}" for moment, text in sorted(events))])
