package logfile

// UsageName is the file in which a running unit's count of tokens is kept up to date.
const UsageName = "usage.json"

// UsageVersion is that of a UsageFile.
const UsageVersion = 1

// UsageFile is what that file holds. T is audit.Usage, which lies above this package.
type UsageFile[T any] struct {
	V     int `json:"v"`
	Usage T   `json:"usage"`
}
