"""The mathematics: losses, penalties, heads and update rules. Knows no file, process or tracker."""
