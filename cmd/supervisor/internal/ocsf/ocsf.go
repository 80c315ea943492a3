// Package ocsf turns audit records into events of the Open Cybersecurity Schema Framework.
package ocsf

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/text"
)

// Version is that of the schema.
const Version = "1.8.0"

const product = "agent-supervisor"

// The schema's numbers.
const (
	baseEvent, fileActivity, processActivity, detectionFinding, networkActivity = 0, 1001, 1007, 2004, 4001

	other                                             = 99
	launch, terminate                                 = 1, 2
	connectionOpen, connectionRefuse                  = 1, 5
	fileCreate, fileUpdate                            = 1, 3
	findingCreate                                     = 1
	allowed, denied, observed, modified               = 1, 2, 3, 4
	passed, blocked, quarantined, corrected, detected = 1, 2, 3, 11, 15
	restored                                          = 9
	success, failure                                  = 1, 2
	informational, medium, high                       = 1, 3, 4
)

// meaning is a kind's class, activity, action and disposition.
type meaning struct{ class, activity, action, disposition int }

var meanings = map[audit.Kind]meaning{
	audit.UnitStart:       {class: processActivity, activity: launch},
	audit.UnitExit:        {class: processActivity, activity: terminate},
	audit.SyscallBlocked:  {processActivity, other, denied, blocked},
	audit.NetBlocked:      {networkActivity, connectionRefuse, denied, blocked},
	audit.NetAllowed:      {networkActivity, connectionOpen, allowed, passed},
	audit.GitPushed:       {apiActivity, apiUpdate, allowed, passed},
	audit.RequestMade:     {class: baseEvent, activity: other, action: observed},
	audit.RequestAnswered: {baseEvent, other, allowed, passed},
	audit.PushBlocked:     {detectionFinding, findingCreate, denied, blocked},
	audit.CanaryLeak:      {detectionFinding, findingCreate, modified, corrected},
	audit.SecretRedacted:  {detectionFinding, findingCreate, modified, corrected},
	audit.PathQuarantined: {detectionFinding, findingCreate, modified, quarantined},
	audit.PathAppeared:    {class: fileActivity, activity: fileCreate, action: observed},
	audit.MountRearmed:    {class: fileActivity, activity: fileUpdate, action: observed},
	audit.PathFollowed:    {fileActivity, fileUpdate, allowed, passed},
	audit.PathReverted:    {fileActivity, fileUpdate, modified, restored},
	audit.PathLeft:        {detectionFinding, findingCreate, observed, detected},
	audit.WorkDestroyed:   {detectionFinding, findingCreate, observed, detected},
	audit.PathCommitted:   {detectionFinding, findingCreate, observed, detected},
	audit.RefRewritten:    {detectionFinding, findingCreate, observed, detected},
	audit.IdentityChange:  {detectionFinding, findingCreate, observed, detected},
}

func meaningOf(e *audit.Event) meaning {
	if e.Kind == audit.WriteBlocked {
		activities := map[string]int{"create": 1, "link": 1, "open": 3, "truncate": 3, "delete": 4, "rename": 5, "attributes": 6, "permissions": 7}
		return meaning{fileActivity, cmp.Or(activities[e.Operation()], other), denied, blocked}
	}
	if e.Request != nil && e.Request.Answer == audit.Refused {
		return meaning{baseEvent, other, denied, blocked}
	}
	return cmp.Or(meanings[e.Kind], meaning{class: baseEvent, activity: other})
}

func convert(hostname string, unit audit.Unit, e *audit.Event) event {
	m := meaningOf(e)
	out := event{
		ClassUID: m.class, CategoryUID: m.class / 1000, ActivityID: m.activity, TypeUID: m.class*100 + m.activity,
		ActionID: m.action, DispositionID: m.disposition, StatusCode: e.Errno,
		SeverityID: []int{0, informational, medium, high}[e.Severity.Rank()+1],
		Time:       e.Time.UnixMilli(), Count: e.Times(), Message: string(e.Kind) + " " + audittext.Event(e),
		Metadata: metadataOf(unit, e), Unmapped: e,
		Device: device{Hostname: hostname, Container: named{Name: unit.Name, UID: e.Unit}},
		Actor:  actorOf(unit, e),
	}
	if m.activity == other {
		out.ActivityName = cmp.Or(e.Syscall, string(e.Kind))
	}
	if e.Rule != "" {
		out.Policy = &named{Name: e.Rule, Desc: e.Origin}
	}
	if m.action == denied {
		out.StatusID = failure
	}
	out.describe(e)
	return out
}

// actorOf names the unit's agent, unless someone else made the change.
func actorOf(unit audit.Unit, e *audit.Event) *actor {
	name := cmp.Or(e.Agent, unit.Name)
	switch {
	case e.Actor != "" && !e.ByThisUnit():
		name = cmp.Or(e.By, string(e.Actor))
	case e.Actor == "" && e.Kind == audit.PathReverted:
		name = product
	}
	return &actor{AppName: name, Process: processOf(e)}
}

// describe adds what the event's class is about.
func (out *event) describe(e *audit.Event) {
	switch out.ClassUID {
	case fileActivity:
		out.File = fileOf(e.Path)
	case networkActivity:
		out.DstEndpoint = endpointOf(e.Host)
	case apiActivity:
		out.describeGit("push", e.Commit, e.Ref, e.Host)
	case detectionFinding:
		out.FindingInfo = &findingInfo{UID: out.Metadata.UID, Title: out.Message, Types: []string{string(e.Kind)}}
	case processActivity:
		out.Process = cmp.Or(out.Actor.Process, &process{UID: e.Unit, Name: out.Device.Container.Name})
	}
	if e.Kind == audit.UnitStart && e.Start != nil {
		out.Process.CmdLine = audittext.Event(e)
	}
	if e.Kind == audit.UnitExit && e.Exit != nil {
		out.ExitCode, out.StatusCode, out.StatusID = &e.UnitExit, e.Reason, success
		if e.Status != 0 {
			out.StatusID = failure
		}
	}
}

func metadataOf(unit audit.Unit, e *audit.Event) metadata {
	m := metadata{
		Version: Version, Product: named{Name: product}, Profiles: []string{"container", "host", "security_control"},
		UID: fmt.Sprint(e.Unit, "/", e.Seq), CorrelationUID: e.Unit, Sequence: e.Seq, EventCode: string(e.Kind),
	}
	for name, value := range unit.Labels {
		m.Labels = append(m.Labels, name+"="+value)
	}
	slices.Sort(m.Labels)
	return m
}

func processOf(e *audit.Event) (chain *process) {
	p := e.Process
	if p == nil {
		return nil
	}
	// The schema wants an id, and only the command is known of what destroyed work.
	if e.Kind == audit.WorkDestroyed && p.PID == 0 {
		return &process{UID: fmt.Sprint(e.Unit, "/", e.Seq), CmdLine: text.Command(p.Argv)}
	}
	for _, link := range slices.Backward(append([]audit.Process{*p}, p.Parents...)) {
		chain = &process{PID: &link.PID, Name: link.Comm, CmdLine: cmp.Or(text.Command(link.Argv), link.Comm), Parent: chain}
	}
	return chain
}

// endpointOf fills in only the typed attributes that the unit's text fits.
func endpointOf(target string) *endpoint {
	e := &endpoint{Name: target}
	host, port, err := net.SplitHostPort(target)
	if err != nil {
		host = strings.Trim(target, "[]")
	}
	if number, err := strconv.ParseUint(port, 10, 16); err == nil {
		e.Port = uint16(number)
	}
	if address, err := netip.ParseAddr(host); err == nil {
		e.IP = address.WithZone("").String()
	} else if strings.Trim(host, "abcdefghijklmnopqrstuvwxyz0123456789.-") == "" {
		e.Hostname = host
	}
	return e
}
