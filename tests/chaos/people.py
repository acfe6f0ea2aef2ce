"""The person in each thread, who asks, decides on cards, sometimes says stop, and waits for the end.

A person gives up waiting only with a reason: Slack dropped the request's event in a socket gap, or a restore lost one
of the thread's inputs. They then ask again or say stop. In any other thread that falls silent they wait on, and it is
unfinished. The catch-up after a socket gap takes minutes within Slack's rate limits, so this run does not wait for it.
"""

import asyncio
import math
import re
import time
from string import ascii_lowercase

from bot.sandbox.workspace import ALICE, BOB, Refusal
from bot.thread.policy.new_cards import MIN_ROWS
from tests.chaos.agents import TOOLS
from tests.chaos.counts import LOST_BY_RESTORE, LOST_BY_SLACK, has_ended
from tests.chaos.faults import LONGEST_OUTAGE, OLDEST_BACKUP
from tests.chaos.history import Call, Click, Input, Job, Request, card_identity
from tests.support.screen import MENTION, Thread, submit_rows

SILENCE = 20  # seconds without news, after which a person takes the thread for stuck
DIALOG_WAIT = 3  # seconds, after which Slack would no longer open it


class Acknowledgements:
    """Notes on each message and reaction when the server first acknowledged its event, or that Slack dropped it."""

    def __init__(self, deliveries):
        self._deliveries = deliveries
        self._read = 0
        self._awaited = {}

    def expect_message(self, message, given):
        self._awaited["message", message["ts"]] = given

    def expect_reaction(self, message, given):
        self._awaited["reaction", message["ts"]] = given

    def update(self):
        for delivery in self._deliveries[self._read :]:
            event = delivery.payload.get("event", {})
            if event.get("user") != ALICE:
                continue
            key = ("reaction", event["item"]["ts"]) if "item" in event else ("message", event["ts"])
            if key not in self._awaited:
                continue
            if delivery.acknowledged:
                self._awaited.pop(key).acknowledged = delivery.ended
            elif delivery.is_last_attempt:
                self._awaited[key].is_dropped = True
        self._read = len(self._deliveries)


class Person:
    """Sees one job through."""

    def __init__(self, world, history, acknowledgements, name, channel, account, dice):
        self._slack = world.slack
        self._history = history
        self._acknowledgements = acknowledgements
        self._channel = channel
        self._account = account
        self._dice = dice
        self._job = Job(name)
        self._last_text = ""
        self._last_news = time.time()

    async def work(self):
        self._history.jobs.append(self._job)
        has_follow_up = self._dice.random() < 0.25
        is_batch = self._dice.random() < 0.2
        writes = self._dice.randint(MIN_ROWS, 12) if is_batch else self._dice.choice([1, 2])
        request = await self._see_through(self._ask(writes))
        if has_follow_up and not request.given_up:
            await self._see_through(self._ask(writes=self._dice.choice([0, 0, 1])))
        await self._stay_for_restores()
        self._job.finished = True

    async def _see_through(self, request):
        """Return the last request that was made, which is another one if the person had to ask again."""
        await self._wait_for_end(request, self._plan_stop(request))
        has_asked_after_restore = False
        while request.given_up:
            # A message does not settle an outcome card, so only a stop frees a thread whose card has lost its buttons.
            if request.stops or has_asked_after_restore:
                await self._stop_for_good(request)
                break
            has_asked_after_restore = request.given_up == LOST_BY_RESTORE
            request = self._ask(writes=len(request.calls))
            await self._wait_for_end(request)
        return request

    async def _wait_for_end(self, request, wants_to_stop=lambda: False):
        while True:
            await self._look()
            if has_ended(request, self._job.thread):
                if self._is_settled():
                    return
            elif not request.stops and wants_to_stop():
                self._stop(request, self._dice.choice(["stop", f"{MENTION} stop", "x", "octagonal_sign"]))
            if self._is_silent() and (reason := self._reason_to_give_up(request)):
                request.given_up = reason
                return

    async def _stop_for_good(self, request):
        while True:
            stop = self._stop(request, f"{MENTION} stop")
            while not self._is_silent():
                await self._look()
            if stop.is_acknowledged and not self._history.is_lost_in_restore(stop):
                return

    async def _stay_for_restores(self):
        """A restore can bring a finished run back to life, and its cards then need someone to answer them."""
        finished = time.time()
        await asyncio.sleep(OLDEST_BACKUP + LONGEST_OUTAGE)
        if self._history.is_forgotten(finished):
            self._last_news = time.time()
            while not self._is_silent():
                await self._look()

    # Messages and reactions

    def _ask(self, writes):
        job = self._job
        name = f"{job.name}-{len(job.requests) + 1}"
        services = [f"{name}-{letter}" for letter in ascii_lowercase[:writes]]
        is_batch = writes >= MIN_ROWS
        calls = self._plan_batch(services) if is_batch else [self._plan_single_call(each) for each in services]
        in_one_reply = is_batch or self._dice.random() < 0.6
        message, given = self._say(f"{MENTION} Please do {name}")
        request = Request(name, calls, in_one_reply, message=message, input=given)
        job.requests.append(request)
        self._history.requests[name] = request
        self._history.calls |= {call.service: call for call in calls}
        return request

    def _plan_single_call(self, service):
        return self._plan_call(service, self._dice.choice(TOOLS), chance_wanted=0.85, chance_long=0.3)

    def _plan_batch(self, services):
        tool = self._dice.choice([tool for tool in TOOLS if not tool.endswith("_auto")])
        chance_wanted = self._dice.choices([1, 0.6, 0], weights=[45, 40, 15])[0]
        return [self._plan_call(service, tool, chance_wanted, chance_long=0.05) for service in services]

    def _plan_call(self, service, tool, chance_wanted, chance_long):
        is_wanted = self._dice.random() < chance_wanted
        # A long write is still running when another replica takes its thread over.
        is_long = self._dice.random() < chance_long
        seconds = self._dice.uniform(5, 12) if is_long else self._dice.uniform(0, 2)
        call = Call(service, tool, is_auto=tool.endswith("_auto"), is_wanted=is_wanted, seconds=round(seconds, 1))
        if tool.startswith("capped"):
            call.account = self._account
            call.hosts = self._dice.randint(1, 4)
        return call

    def _plan_stop(self, request):
        """A function that says whether it is time to stop. The first moment that suits may be the one in a fault."""
        moment = self._dice.choices(["never", "any time", "in a write", "in a fault"], weights=[65, 10, 10, 15])[0]
        some_time = time.time() + self._dice.uniform(0, 4)

        def is_time():
            is_writing = any(call.running for call in request.calls)
            is_in_fault = any(fault.ended == math.inf for fault in self._history.faults)
            return {
                "never": False,
                "any time": time.time() > some_time,
                "in a write": is_writing,
                "in a fault": is_writing and is_in_fault,
            }[moment]

        return is_time

    def _stop(self, request, how):
        """`how` is the text to type, or the name of a reaction."""
        if how.endswith("stop"):
            _, stop = self._say(how)
        else:
            self._slack.workspace.react(ALICE, self._channel, request.message["ts"], how)
            stop = Input(what=f":{how}:")
            self._acknowledgements.expect_reaction(request.message, stop)
        request.stops.append(stop)
        return stop

    def _say(self, text):
        thread = self._job.thread
        message = self._slack.people.say(ALICE, self._channel, text, thread.ts if thread else None)
        self._job.thread = thread or Thread(self._slack, message)
        given = Input(what=text)
        self._acknowledgements.expect_message(message, given)
        self._last_news = time.time()
        return message, given

    # Waiting

    async def _look(self):
        """Wait a moment, read the thread and decide on its cards."""
        await asyncio.sleep(self._dice.uniform(0.2, 0.8))
        self._acknowledgements.update()
        text = self._job.thread.text
        if text != self._last_text or any(call.running for call in self._job.calls):
            self._last_text = text
            self._last_news = time.time()
        self._forget_answered_clicks()
        for card in self._job.thread.cards:
            await self._decide(card)
        self._forget_answered_clicks()  # A click can take seconds, and the run may have ended meanwhile.

    def _forget_answered_clicks(self):
        open_cards = {card_identity(card) for card in self._job.thread.cards}
        for identity in self._job.open_clicks.keys() - open_cards:
            self._job.open_clicks.pop(identity).took_effect = time.time()

    def _is_silent(self):
        return time.time() > self._last_news + SILENCE

    def _is_settled(self):
        """Whether no card is open and no post is streaming. The server cannot finish a post that a restore lost."""
        thread, streams = self._job.thread, self._slack.workspace.streams
        with_buttons = [card.source["ts"] for card in thread.cards]
        streaming = [post["ts"] for post in thread.posts if streams.get((thread.channel, post["ts"])) == "open"]
        return all(self._history.is_forgotten_post(ts) for ts in with_buttons + streaming)

    def _reason_to_give_up(self, request):
        is_unheard = not request.input.is_acknowledged and request.reached_claude == math.inf
        if is_unheard and request.input.is_dropped:
            return LOST_BY_SLACK
        if any(self._history.is_lost_in_restore(given) for given in self._job.inputs):
            return LOST_BY_RESTORE
        return ""

    # Cards

    async def _decide(self, card):
        """Click until Slack shows no error. An acknowledged click is made again only if a restore has lost it.

        Cards are answered after a stop too, as by a colleague who has not seen it.
        """
        calls = [self._history.calls[service] for service in _services(card)]
        click = self._job.open_clicks.get(card_identity(card))
        if not click or (click.is_acknowledged and self._history.is_lost_in_restore(click)):
            is_outcome = "It happened" in card.controls
            label = self._choose_outcome(calls[0], card) if is_outcome else self._choose_approval(calls)
            if not label:
                return
            click = self._job.open_clicks[card_identity(card)] = Click(what=label, post_ts=card.source["ts"])
            for call in calls:
                call.clicks.append(click)
        if click.is_acknowledged:
            return
        try:
            if click.what.startswith("Deny"):  # Bob may not approve, so this must change nothing
                await card.click(click.what.replace("Deny", "Approve"), BOB)
            if click.what == "Choose":
                await self._tick_wanted_rows(card, calls)
            else:
                times = self._dice.choice([1, 1, 3])
                await asyncio.gather(*(card.click(click.what) for _ in range(times)))
            click.acknowledged = time.time()
        except (Refusal, TimeoutError):
            self._history.figures["clicks made again"] += 1

    async def _tick_wanted_rows(self, card, calls):
        """Every thread's person is Alice, who has one dialog at a time, so another's may take the place of this one."""
        await card.click("Choose")
        async with asyncio.timeout(DIALOG_WAIT):
            while calls[0].service not in str(self._slack.workspace.modals.get(ALICE)):
                await asyncio.sleep(0.02)
        await submit_rows(self._slack, ALICE, [row for row, call in enumerate(calls, 1) if call.is_wanted])

    def _choose_approval(self, calls):
        if any(call.running for call in calls):
            return None  # a restore has brought the card back, and nobody approves what they can see running
        wanted = [call.is_wanted for call in calls]
        if len(calls) == 1:
            return "Approve" if all(wanted) else "Deny"
        if all(wanted):
            return "Approve all"
        return "Choose" if any(wanted) else "Deny all"

    def _choose_outcome(self, call, card):
        """The true answer, or None to wait. The person trusts a `Run again` button to mean that the attempt is over."""
        if any(write.completed for write in call.writes):
            return "It happened"
        if any(self._history.is_forgotten(write.began) for write in call.running):
            return None  # the server cannot know of this write, so the person has to see how it ends
        if "Run again" in card.controls:
            return "Run again" if self._dice.random() < 0.8 else "Skip"
        return "Skip" if self._dice.random() < 0.02 else None


def _services(card):
    """Those of the card's calls, in order. Its text begins with any settled cards that share its post."""
    own_text = re.split(r"asks to run|take effect\?", card.text)[-1]
    return re.findall(r"service: (job-\d+-\d+-[a-z])", own_text)
