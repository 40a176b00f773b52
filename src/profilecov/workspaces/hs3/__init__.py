"""Binned HS3, the format in which ROOT exports workspaces."""
