"""Tables, figures and a page that compare runs."""
