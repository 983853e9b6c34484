"""From a scene to boxes: the window plan, the runtime, merging and outputs."""
