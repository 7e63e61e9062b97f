package driver

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// releaseLimit is how long the kernel gets to let go of an image after the last close of its device.
const releaseLimit = 2 * time.Second

func (v *volume) attach(node string) (err error) {
	if v.device, err = newLoop(v.path, 0); err == nil {
		v.node = node
	}
	return err
}

// newLoop gives an image a loop device. The kernel takes that away once it is neither open nor mounted, so none
// outlives a killed test. Until then the device holds the image's lock, so there is never a second.
func newLoop(path string, flags uint32) (*os.File, error) {
	image, err := lockImage(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = image.Close() }()
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer func() { _ = control.Close() }()

	config := &unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | flags}}
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, fmt.Errorf("finding a free loop device: %w", err)
		}
		device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(device.Fd()), config); err == nil {
			return device, nil
		}
		_ = device.Close()
		if !errors.Is(err, unix.EBUSY) { // or somebody else was quicker
			return nil, fmt.Errorf("setting up %s: %w", device.Name(), err)
		}
	}
}

// detach fails for as long as the disk is mounted.
func (v *volume) detach() error {
	if v.Shared {
		return nil
	}
	if v.device != nil {
		_ = v.device.Close()
		v.device = nil
	}
	image, err := lockImage(v.path)
	if err != nil {
		return err
	}
	v.node = ""
	return image.Close()
}

func lockImage(path string) (*os.File, error) {
	image, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(releaseLimit); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if unix.Flock(int(image.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			return image, nil
		}
	}
	_ = image.Close()
	return nil, status.Errorf(codes.FailedPrecondition, "%s is still in use", path)
}

// grow enlarges the disk, but not its file system.
func (v *volume) grow(size int64) error {
	if err := os.Truncate(v.path, size); err != nil || v.device == nil {
		return err
	}
	return unix.IoctlSetInt(int(v.device.Fd()), unix.LOOP_SET_CAPACITY, 0)
}
