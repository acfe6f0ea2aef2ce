"""Work that no message starts, and what a team keeps between runs: schedules, notes, runbooks and App Home."""
