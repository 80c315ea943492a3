package bench

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/internal/rig"
)

// BenchmarkDownload has curl fetch random bytes over HTTPS: on the host with the key, and in a unit with its dummy.
func BenchmarkDownload(b *testing.B) {
	const key = "tk-made-up-Zr7Tn4Vb9Hq2Lw5Xc3"
	r := rig.New(b)
	web := r.NewWeb()
	r.Trust(web)
	r.Env = append(r.Env, "TOKEN="+key)
	block := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	web.Mux.HandleFunc("files.test/{blocks}", func(w http.ResponseWriter, r *http.Request) {
		blocks, _ := strconv.Atoi(r.PathValue("blocks"))
		if r.Header.Get("Authorization") != "Bearer "+key {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Length", fmt.Sprint(blocks*len(block)))
		for range blocks {
			_, _ = w.Write(block)
		}
	})
	r.Write("supervisor.yaml", `{version: 1, workloads: {default: {credentials: {files: {hosts: [files.test], from: {env: TOKEN}, allow: ["GET /*"]}}}}}`)
	r.Run("trust").Want(0)

	// download returns the rate in MB/s by curl's own clock, and the peak memory of the command in MiB.
	download := func(blocks int, version string, command ...string) (rate, peak float64) {
		script := fmt.Sprintf(`curl -fsS %s -H "Authorization: Bearer $TOKEN" -o /dev/null -w '%%{speed_download}' https://files.test/%d`, version, blocks)
		cmd := r.Program(command[0], append(command[1:], script)...)
		rate, err := strconv.ParseFloat(strings.TrimSpace(r.Finish(cmd).Want(0).Stdout), 64)
		rig.Must(b, err)
		return rate / 1e6, float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
	}
	unit := []string{rig.Binary, "run", "--", "sh", "-c"}
	var ours, direct, directOld []float64
	for range 7 {
		rate, _ := download(1024, "", unit...)
		ours = append(ours, rate)
		rate, _ = download(1024, "", "sh", "-c")
		direct = append(direct, rate)
		rate, _ = download(1024, "--http1.1", "sh", "-c")
		directOld = append(directOld, rate)
	}
	_, small := download(64, "", unit...)
	_, large := download(4096, "", unit...)
	b.ReportMetric(rig.Median(ours), "ours-MB/s")
	b.ReportMetric(medianRatio(ours, direct), "x-direct")
	b.ReportMetric(medianRatio(ours, directOld), "x-direct-http1")
	b.ReportMetric(small, "MiB-for-64MiB")
	b.ReportMetric(large, "MiB-for-4GiB")
	b.ReportMetric(0, "ns/op")
}
