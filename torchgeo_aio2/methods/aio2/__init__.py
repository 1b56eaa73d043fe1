"""The parts of AIO2: teacher, trigger, object correction and its targets."""
