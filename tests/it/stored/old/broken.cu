#error excluded
