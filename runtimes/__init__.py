"""The adapters inside the real QwenPaw and OpenClaw. Run them with `make runtimes`."""
