"""Files: tables in and out, and the finished pieces of a long study."""
