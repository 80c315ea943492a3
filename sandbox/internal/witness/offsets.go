package witness

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/cilium/ebpf/btf"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/state"
)

// registers locates a call's number and arguments in struct pt_regs, which is part of the ABI.
type registers struct {
	Number    uint32
	Arguments [6]uint32
}

var architectures = map[string]registers{
	"amd64": {120, [6]uint32{112, 104, 96, 56, 72, 64}},
	"arm64": {280, [6]uint32{272, 8, 16, 24, 32, 40}},
}

// rootsCache is not in the state directory, which a user of sudo can write:
// the offsets say what kernel memory the program reads.
const rootsCache state.Dir = "/run/agent-supervisor-witness"

// kernelOffsets reads the running kernel's layout, through a cache that holds for one boot.
func kernelOffsets() (o bpfOffsets, err error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return o, err
	}
	var layout []byte
	err = caller.Privileged(func() (err error) {
		layout, err = rootsCache.Cached("kernel-layout", append(boot, _BpfBytes...), func() ([]byte, error) {
			o, err := readOffsets()
			if err != nil {
				return nil, err
			}
			return binary.Append(nil, binary.NativeEndian, o)
		})
		return err
	})
	if err == nil {
		_, err = binary.Decode(layout, binary.NativeEndian, &o)
	}
	return o, err
}

func readOffsets() (bpfOffsets, error) {
	spec, err := btf.LoadKernelSpec()
	if err != nil {
		return bpfOffsets{}, err
	}
	find := func(name string) *btf.Struct {
		found := &btf.Struct{}
		err = errors.Join(err, spec.TypeByName(name, &found))
		return found
	}
	at := func(s *btf.Struct, field string) uint32 {
		offset, ok := offsetOf(s.Members, field)
		if !ok {
			err = errors.Join(err, fmt.Errorf("this kernel's struct %s has no %s", s.Name, field))
		}
		return offset
	}
	task, pid, mm, dentry, mount := find("task_struct"), find("pid"), find("mm_struct"), find("dentry"), find("mount")
	o := bpfOffsets{
		TaskParent: at(task, "real_parent"), TaskLeader: at(task, "group_leader"), TaskPid: at(task, "thread_pid"),
		TaskComm: at(task, "comm"), TaskMm: at(task, "mm"), TaskFs: at(task, "fs"), TaskFiles: at(task, "files"),
		PidLevel: at(pid, "level"), PidNumbers: at(pid, "numbers"), UpidSize: find("upid").Size,
		UpidNamespace: at(find("upid"), "ns"), NamespaceInode: at(find("pid_namespace"), "ns") + at(find("ns_common"), "inum"),
		MmArgStart: at(mm, "arg_start"), MmArgEnd: at(mm, "arg_end"), FsPwd: at(find("fs_struct"), "pwd"),
		FilesTable: at(find("files_struct"), "fdt"), TableFds: at(find("fdtable"), "fd"), FilePath: at(find("file"), "f_path"),
		DentryParent: at(dentry, "d_parent"), DentryName: at(dentry, "d_name") + at(find("qstr"), "name"),
		MountVfsmount: at(mount, "mnt"), MountParent: at(mount, "mnt_parent"), MountPoint: at(mount, "mnt_mountpoint"),
		Number: architectures[runtime.GOARCH].Number, Arguments: architectures[runtime.GOARCH].Arguments,
	}
	return o, err
}

// offsetOf looks inside anonymous structs and unions too.
func offsetOf(members []btf.Member, field string) (uint32, bool) {
	for _, m := range members {
		var inner []btf.Member
		switch t := btf.UnderlyingType(m.Type).(type) {
		case *btf.Struct:
			inner = t.Members
		case *btf.Union:
			inner = t.Members
		}
		if m.Name == field {
			return m.Offset.Bytes(), true
		}
		if m.Name == "" {
			if offset, ok := offsetOf(inner, field); ok {
				return m.Offset.Bytes() + offset, true
			}
		}
	}
	return 0, false
}
