"""The one report page. Each step adds its own sections."""
