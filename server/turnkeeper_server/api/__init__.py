"""gRPC: who may call what, and carrying calls to the writers and answers back."""
