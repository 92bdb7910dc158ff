"""jaxpost's public calls, timed beside the fastest peer on all cores."""
