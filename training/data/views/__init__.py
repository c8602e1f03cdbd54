"""Views: what the model sees of a stored row. Text tokens keep their places in all of them but `cag`'s extra rows."""
