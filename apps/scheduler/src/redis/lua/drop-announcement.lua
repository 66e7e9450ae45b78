-- Forget an announcement, if there is one of that name.
-- Args: name
-- Returns: true
dropAnnouncement(args.name)
return true
