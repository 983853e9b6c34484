"""Pictures of scenes and their boxes."""
