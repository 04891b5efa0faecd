"""The QwenPaw plugin. Only `install` can be imported outside QwenPaw's own process."""
