"""The queue of a fleet. kafka-python blocks, for long while a broker is down, so it runs in threads."""
