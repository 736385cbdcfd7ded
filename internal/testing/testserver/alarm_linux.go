package testserver

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm is a timer of the kernel's. Go's own, in a process with nothing else to do, ring up to a
// millisecond late, and the later the more of them overlap.
type alarm struct {
	fd   int
	file *os.File
}

func newAlarm() (*alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return &alarm{fd, os.NewFile(uintptr(fd), "alarm")}, nil
}

// sleep returns after d, which must be above zero.
func (a *alarm) sleep(d time.Duration) error {
	err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil)
	if err == nil {
		_, err = a.file.Read(make([]byte, 8))
	}
	return err
}

func (a *alarm) close() { a.file.Close() }
