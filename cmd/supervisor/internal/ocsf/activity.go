package ocsf

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/text"
)

// More of the schema's numbers.
const (
	httpActivity, apiActivity = 4002, 6003

	fileDelete, fileRename = 4, 5
	apiCreate, apiRead     = 1, 2
	apiUpdate              = 3
	folder                 = 2
)

// httpMethods has the activity of each method that the schema knows.
var httpMethods = map[string]int{"CONNECT": 1, "DELETE": 2, "GET": 3, "HEAD": 4, "OPTIONS": 5, "POST": 6, "PUT": 7, "TRACE": 8, "PATCH": 9}

// deedMeanings leaves out connections and pushes, which are records.
var deedMeanings = map[audit.Deed]meaning{
	audit.DidRun:     {class: processActivity, activity: launch},
	audit.DidWrite:   {class: fileActivity, activity: fileUpdate},
	audit.DidRemove:  {class: fileActivity, activity: fileDelete},
	audit.DidRename:  {class: fileActivity, activity: fileRename},
	audit.DidRequest: {class: httpActivity, activity: other},
	audit.DidCommit:  {class: apiActivity, activity: apiCreate},
	audit.DidSign:    {class: apiActivity, activity: apiCreate},
	audit.DidFetch:   {class: apiActivity, activity: apiRead},
}

// deedEvent has a deed in the place of a record.
type deedEvent struct {
	event
	Unmapped *audit.Activity `json:"unmapped"`
}

func convertDeed(hostname string, unit audit.Unit, a *audit.Activity) deedEvent {
	m := cmp.Or(deedMeanings[a.Kind], meaning{class: baseEvent, activity: other})
	if a.Kind == audit.DidRequest {
		m.activity = cmp.Or(httpMethods[a.Method], other)
	}
	out := event{
		ClassUID: m.class, CategoryUID: m.class / 1000, ActivityID: m.activity, TypeUID: m.class*100 + m.activity,
		ActionID: allowed, DispositionID: passed, SeverityID: informational,
		Time: a.Time.UnixMilli(), Count: max(a.Count, 1), Message: string(a.Kind) + " " + audittext.Activity(a),
		Metadata: metadataOf(unit, &audit.Event{Unit: a.Unit, Seq: a.Seq, Kind: audit.Kind(a.Kind)}),
		Device:   device{Hostname: hostname, Container: named{Name: unit.Name, UID: a.Unit}},
		Actor:    &actor{AppName: unit.Name},
	}
	out.Metadata.UID = fmt.Sprint(a.Unit, "/activity/", a.Seq)
	if m.activity == other {
		out.ActivityName = cmp.Or(a.Method, string(a.Kind))
	}
	out.describeDeed(a)
	return deedEvent{out, a}
}

func (out *event) describeDeed(a *audit.Activity) {
	switch out.ClassUID {
	case processActivity:
		out.Process = &process{UID: out.Metadata.UID, CmdLine: text.Command(a.Argv)}
		if len(a.Argv) > 0 {
			out.Process.Name = path.Base(a.Argv[0])
		}
	case fileActivity:
		out.File = fileOf(a.Path)
		if a.Mixed {
			out.File.TypeID = folder
		} else if a.From != "" {
			out.File, out.FileResult = fileOf(a.From), out.File
		}
	case httpActivity:
		out.describeRequest(a)
	case apiActivity:
		out.describeGit(string(a.Kind), a.Commit, cmp.Or(a.Ref, a.Detail), a.Host)
	}
}

func fileOf(name string) *file { return &file{Name: path.Base(name), Path: name} }

func (out *event) describeRequest(a *audit.Activity) {
	out.HTTPRequest = &httpRequest{}
	if httpMethods[a.Method] != 0 {
		out.HTTPRequest.Method = a.Method
	}
	if a.Host != "" {
		out.DstEndpoint = endpointOf(a.Host)
	}
	if name, query, _ := strings.Cut(a.Path, "?"); name != "" {
		out.HTTPRequest.URL = &address{Path: name, Query: query}
	}
	if a.Status != 0 {
		out.HTTPResponse = &httpResponse{a.Status}
	}
}

// describeGit is for what has no class of its own: a commit, a signature, a fetch or a push.
func (out *event) describeGit(operation, commit, name, host string) {
	out.API = &api{Operation: operation, Service: named{Name: "git"}}
	out.SrcEndpoint = &endpoint{Name: out.Device.Hostname}
	if commit != "" || name != "" {
		out.Resources = []named{{Name: name, UID: commit}}
	}
	if host != "" {
		out.DstEndpoint = endpointOf(host)
	}
}
