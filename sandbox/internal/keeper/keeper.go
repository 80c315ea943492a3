package keeper

import (
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"agent-supervisor/internal/wire"
)

// idle is how long a keeper outlives its last unit.
const idle = 30 * time.Second

// Wanted says whether this process was started to be the keeper.
func Wanted() bool { return len(os.Args) == 4 && os.Args[0] == keeperName }

// Main is the keeper's whole life. It returns the exit status.
func Main() int {
	syscall.CloseOnExec(lockFD)
	syscall.CloseOnExec(reportFD)
	report := os.NewFile(reportFD, "report")
	if err := keep(os.Args[1], os.Args[2], os.Args[3] == rootless, report); err != nil {
		log.Print(err)
		fmt.Fprint(report, err)
		return 1
	}
	return 0
}

type connection = wire.Conn[reply, request]

type keeper struct {
	dir        string
	own        needs
	containerd *containerd
	listener   *os.File
	deleting   sync.WaitGroup
	pool       pool

	mu      sync.Mutex
	leases  map[string]*connection
	idling  *time.Timer
	closing bool
}

func keep(dir, address string, rootless bool, report *os.File) error {
	own := shedProcessTraits()
	if rootless {
		if err := ownRunDirectory(dir); err != nil {
			return err
		}
	}
	k := &keeper{dir: dir, own: own, containerd: &containerd{dir: dir, address: address}, leases: map[string]*connection{}}
	k.pool.keeper = k
	// An earlier containerd's database names only dead units, and a full disk or a limit may have torn it.
	if err := os.RemoveAll(filepath.Join(dir, database)); err != nil {
		return err
	}
	orphans, _ := os.ReadDir(filepath.Join(dir, unitsDir))
	err := k.serve(orphans, report)
	k.containerd.closing.Store(true)
	k.pool.close()
	k.deleting.Wait()
	k.containerd.close()
	// What could not be deleted stays, for the next keeper to try.
	if left, _ := os.ReadDir(filepath.Join(dir, unitsDir)); len(left) > 0 {
		return errors.Join(err, fmt.Errorf("%d units are not deleted yet; see %s", len(left), filepath.Join(dir, logFile)))
	}
	return errors.Join(err, os.RemoveAll(dir))
}

// serve returns when the keeper is idle, or told to stop.
func (k *keeper) serve(orphans []os.DirEntry, report *os.File) (err error) {
	if _, err := k.containerd.client(); err != nil {
		return err
	}
	// A unit does not outlast its keeper, so these are dead, but not deleted.
	for _, orphan := range orphans {
		k.deleting.Go(func() { k.newTask(orphan.Name()).delete() })
	}
	socket := filepath.Join(k.dir, keeperSocket)
	_ = os.Remove(socket)
	if k.listener, err = wire.Listen(socket); err != nil {
		return err
	}
	k.mu.Lock()
	k.idling = time.AfterFunc(idle, func() { _ = k.stop(false) })
	k.mu.Unlock()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	go func() {
		<-signals
		_ = k.stop(true)
	}()
	fmt.Fprint(report, ready)
	report.Close()
	for {
		socket, _, err := wire.Accept(k.listener)
		if err != nil && k.isClosing() {
			return nil
		} else if err != nil {
			// Running out of descriptors, say, is no reason to end the units that are running.
			log.Printf("accept: %v", err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		go k.attend(wire.New[reply, request](socket))
	}
}

func (k *keeper) isClosing() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.closing
}

func (k *keeper) stop(force bool) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.leases) > 0 && !force {
		return errors.New("units are running; stop them first, or use --force")
	}
	k.closing = true
	k.listener.Close()
	for _, conn := range k.leases {
		conn.Close()
	}
	return nil
}

// attend serves one connection, and then deletes its unit.
func (k *keeper) attend(conn *connection) {
	defer conn.Close()
	var s *session
	for {
		r, files, err := conn.Receive()
		if err != nil {
			return
		}
		_ = wire.CloseAll(files) // No request carries any.
		var answer reply
		var file *os.File
		switch {
		case r.Ping:
		case r.Status:
			answer.Status, err = k.status()
		case r.Stop != nil:
			err = k.stop(r.Stop.Force)
		case s != nil:
			answer, file, err = s.serve(r)
		case r.Needs != nil && !k.suits(r.Needs):
			answer.Unsuited = true
		case k.admit(r.Lease, conn):
			s = &session{keeper: k, unit: r.Lease}
			defer s.release()
		default:
			return
		}
		if err != nil {
			answer.Error = err.Error()
		}
		if file != nil {
			err = errors.Join(conn.Send(answer, file), file.Close())
		} else {
			err = conn.Send(answer)
		}
		if err != nil {
			return
		}
	}
}

func (k *keeper) newTask(id string) *task {
	return &task{id: id, dir: filepath.Join(k.dir, unitsDir, id), containerd: k.containerd}
}

func (k *keeper) admit(unit string, conn *connection) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.closing {
		k.leases[unit] = conn
		k.deleting.Add(1)
	}
	return !k.closing
}

func (k *keeper) status() (Status, error) {
	s, err := k.containerd.status()
	k.mu.Lock()
	defer k.mu.Unlock()
	s.PID, s.Dir, s.Spares = os.Getpid(), k.dir, k.pool.ids()
	s.Units = append([]string{}, slices.Sorted(maps.Keys(k.leases))...)
	return s, err
}
