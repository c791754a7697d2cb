"""Partitions rows on the map side, and sorts and groups them on the reduce side."""
