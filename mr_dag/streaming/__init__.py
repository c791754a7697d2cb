"""Hadoop Streaming: jobs whose mapper and reducer are programs that filter lines."""
