"""Which thread an alert belongs to."""

from bot.services import Services
from bot.storage.database import SHARED, Script
from bot.thread.inputs import ThreadId, Trigger

# A redelivery gets the answer that it got before, for as long as Slack may retry.
_GROUP = Script("""
local window, alert = unpack(KEYS)
local ts, seconds = ARGV[1], tonumber(ARGV[2])
local root = redis.call('GET', alert)
if root then return root end
root = redis.call('GET', window)
if not root or tonumber(ts) - tonumber(root) > seconds then
  root = ts
  redis.call('SET', window, root, 'EX', math.ceil(seconds) + 600)
end
redis.call('SET', alert, root, 'EX', 90000)
return root
""")


async def thread_for(services: Services, channel: str, alert: Trigger) -> ThreadId:
    """That of the first alert within the trigger's `group_for`, which may be this one."""
    keys = [f"{SHARED}:alerts:{channel}:{alert.name}", f"{SHARED}:alert:{channel}:{alert.ts}"]
    root = await services.database.run(_GROUP, keys, alert.ts, services.config.triggers[alert.name].group_for)
    return ThreadId(services.slack.me.team, channel, root.decode())
