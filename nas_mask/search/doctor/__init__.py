"""Quick checks of what would waste an allocation."""
