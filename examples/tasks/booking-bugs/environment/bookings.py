def free_slots(bookings, opens, closes):
    """Returns the free (start, end) spans between `opens` and `closes`, in order.

    A booking is a (start, end) pair of minutes, with start < end. Bookings come in
    any order, may overlap, and may lie partly or wholly outside the opening hours.
    No span is empty, and `bookings` is left as it was.
    """
    bookings.sort()
    free = []
    cursor = opens
    for start, end in bookings:
        if start >= cursor:
            free.append((cursor, start))
        cursor = end
    if cursor < closes:
        free.append((cursor, closes))
    return free
