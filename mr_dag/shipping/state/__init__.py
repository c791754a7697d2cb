"""What a script has changed in its process, which its tasks must see too."""
