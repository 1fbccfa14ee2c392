"""What an initiator or an onlooker does with a task."""
