"""The Python interface, and the sessions that it shares with the command line."""
