package browser

import "golang.org/x/sys/unix"

// forbidPriorityIncrease keeps the calling thread's children from raising their priority, as Chromium does under root.
func forbidPriorityIncrease() {
	_ = unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_NICE, 0, 0, 0) // fails for a user who has no such capability
}
