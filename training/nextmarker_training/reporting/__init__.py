"""Components shared by all reports: page rendering, charts and progress bars."""
