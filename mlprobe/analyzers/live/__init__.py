"""What the live view shows, from the tails of recordings that are still growing."""
