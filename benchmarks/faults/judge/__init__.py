"""What must never happen, judged from the lab's journal and the public list of incidents. It imports no product."""
