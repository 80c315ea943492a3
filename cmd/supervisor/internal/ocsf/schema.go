package ocsf

import "agent-supervisor/audit"

// event is an OCSF event, with the attributes that the export uses.
type event struct {
	ActivityID    int    `json:"activity_id"`
	ActivityName  string `json:"activity_name,omitempty"`
	CategoryUID   int    `json:"category_uid"`
	ClassUID      int    `json:"class_uid"`
	TypeUID       int    `json:"type_uid"`
	SeverityID    int    `json:"severity_id"`
	ActionID      int    `json:"action_id,omitempty"`
	DispositionID int    `json:"disposition_id,omitempty"`
	StatusID      int    `json:"status_id,omitempty"`
	StatusCode    string `json:"status_code,omitempty"`
	Time          int64  `json:"time"`
	Count         uint64 `json:"count"`
	Message       string `json:"message"`

	Metadata    metadata     `json:"metadata"`
	Device      device       `json:"device"`
	Actor       *actor       `json:"actor,omitempty"`
	Policy      *named       `json:"policy,omitempty"`
	File        *file        `json:"file,omitempty"`
	Process     *process     `json:"process,omitempty"`
	ExitCode    *int         `json:"exit_code,omitempty"`
	DstEndpoint *endpoint    `json:"dst_endpoint,omitempty"`
	FindingInfo *findingInfo `json:"finding_info,omitempty"`

	FileResult   *file         `json:"file_result,omitempty"`
	HTTPRequest  *httpRequest  `json:"http_request,omitempty"`
	HTTPResponse *httpResponse `json:"http_response,omitempty"`
	API          *api          `json:"api,omitempty"`
	SrcEndpoint  *endpoint     `json:"src_endpoint,omitempty"`
	Resources    []named       `json:"resources,omitempty"`

	// Unmapped is the whole record, so that nothing is lost.
	Unmapped *audit.Event `json:"unmapped"`
}

type metadata struct {
	Version        string   `json:"version"`
	Product        named    `json:"product"`
	Profiles       []string `json:"profiles"`
	UID            string   `json:"uid"`
	CorrelationUID string   `json:"correlation_uid"`
	Sequence       uint64   `json:"sequence"`
	EventCode      string   `json:"event_code"`
	Labels         []string `json:"labels,omitempty"`
}

type named struct {
	Name string `json:"name"`
	UID  string `json:"uid,omitempty"`
	Desc string `json:"desc,omitempty"`
}

type device struct {
	TypeID    int    `json:"type_id"`
	Hostname  string `json:"hostname"`
	Container named  `json:"container"`
}

type actor struct {
	AppName string   `json:"app_name"`
	Process *process `json:"process,omitempty"`
	User    *user    `json:"user,omitempty"`
}

type user struct {
	Name string `json:"name,omitempty"`
	UID  string `json:"uid,omitempty"`
}

type process struct {
	UID     string   `json:"uid,omitempty"`
	PID     *int     `json:"pid,omitempty"`
	Name    string   `json:"name,omitempty"`
	CmdLine string   `json:"cmd_line,omitempty"`
	Parent  *process `json:"parent_process,omitempty"`
}

type file struct {
	Name   string `json:"name"`
	Path   string `json:"path"`
	TypeID int    `json:"type_id"`
}

type endpoint struct {
	Name     string `json:"name"`
	Hostname string `json:"hostname,omitempty"`
	IP       string `json:"ip,omitempty"`
	Port     uint16 `json:"port,omitempty"`
}

type findingInfo struct {
	UID   string   `json:"uid"`
	Title string   `json:"title"`
	Types []string `json:"types"`
}

type httpRequest struct {
	Method string   `json:"http_method,omitempty"`
	URL    *address `json:"url,omitempty"`
}

type address struct {
	Path  string `json:"path"`
	Query string `json:"query_string,omitempty"`
}

type httpResponse struct {
	Code int `json:"code"`
}

type api struct {
	Operation string `json:"operation"`
	Service   named  `json:"service"`
}
