package loss

import (
	"encoding/gob"
	"errors"
	"io"
	"os"
)

// spool is a list that moves to a scratch file whenever it has grown to its limit.
type spool[T any] struct {
	dir   string
	limit int
	// leaving, if set, prepares an item for the file, which takes only its exported fields.
	leaving func(*T)

	items   []*T
	file    *os.File
	encoder *gob.Encoder
	batches int
}

func (s *spool[T]) add(item *T) (err error) {
	s.items = append(s.items, item)
	if len(s.items) != s.limit {
		return nil
	}
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.dir, "list"); err != nil {
			return err
		}
		s.encoder = gob.NewEncoder(s.file)
	}
	if s.leaving != nil {
		for _, item := range s.items {
			s.leaving(item)
		}
	}
	if err := s.encoder.Encode(s.items); err != nil {
		return err // the items stay in memory
	}
	s.items = nil
	s.batches++
	return nil
}

func (s *spool[T]) each(visit func(*T)) (err error) {
	if s.batches > 0 {
		_, err = s.file.Seek(0, io.SeekStart)
	}
	decoder := gob.NewDecoder(s.file)
	for i := 0; i < s.batches && err == nil; i++ {
		var batch []*T
		err = decoder.Decode(&batch)
		for _, item := range batch {
			visit(item)
		}
	}
	for _, item := range s.items {
		visit(item)
	}
	return err
}

func (s *spool[T]) close() error {
	if s.file == nil {
		return nil
	}
	return errors.Join(s.file.Close(), os.Remove(s.file.Name()))
}
