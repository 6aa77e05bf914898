"""What `thconv inspect` prints and draws.

`model`, `plan`, `stages`, `network`, `lyra` and `profile` work out facts, as frozen dataclasses whose field
names are the JSON keys in docs/inspect.md. `facts`, `text` and `plots` present those, and count nothing.
"""
