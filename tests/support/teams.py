"""A team for tests that need one, and a script for its usual run."""

from tests.support.claude import assign, call, steps

TEAM = """
entry = "crew"
askers = ["everyone"]

[goalkeepers.checked]
worker = "crew"
validator = "judge"

[teams.crew]
leader = "lead"
members = ["scout", "ops"]

[agents.lead]
instructions = "You lead."
tools = ["ask_user", "send_file"]

[agents.scout]
description = "Looks around."
instructions = "You scout."
tools = ["lookup"]

[agents.ops]
description = "Deploys."
instructions = "You deploy."
tools = ["deploy"]

[agents.judge]
instructions = "You review."

[tools.lookup]
python = "probes:lookup"
effect = "read"

[tools.deploy]
python = "probes:deploy"
"""
CHECKED_TEAM = TEAM.replace('entry = "crew"', 'entry = "checked"')


def usual_run(claude, answer="All is well."):
    """Two members, one read, one approval."""
    claude.when("You lead.", steps(assign(scout="Look at the api.", ops="Ship the api."), answer))
    claude.when("You scout.", steps(call("lookup", query="api"), "The api looks calm."))
    claude.when("You deploy.", steps(call("deploy", service="api"), "The api is shipped."))
