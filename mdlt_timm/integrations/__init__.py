"""The services that a run can be sent to."""
