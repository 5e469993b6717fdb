"""Snapshots of user code, which workers and replays run, and tracking of the files it reads."""
