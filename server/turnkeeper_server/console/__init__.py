"""The web console. It is a client: all that it shows and does goes through the SDK, with the viewer's key."""
