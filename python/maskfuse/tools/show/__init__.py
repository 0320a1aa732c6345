"""Drawing masks: as text, as a notebook's HTML and with matplotlib. All three draw a `Picture`."""
