package broker

// setsDraftsMode says whether a chmod is that of a protected file which jj is checking out, and so is done.
func (w *Worker) setsDraftsMode(s subject, mode uint32) bool {
	if w.witnessing || !w.Git.AwaitsMode(w.call.Thread) {
		return false
	}
	f, _ := w.findFile(s) // A new file is not there yet, but has its name.
	return w.Git.SetMode(callingThread{w}, f.name.name, mode)
}
