"""The one goodness-of-fit procedure that checks, studies and replays share."""
