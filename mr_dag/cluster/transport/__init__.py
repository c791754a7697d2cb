"""The messages, connections and settings that the processes of a cluster share."""
