module turnkeeper/faults/linearizable

go 1.25.0

require github.com/anishathalye/porcupine v1.3.1
