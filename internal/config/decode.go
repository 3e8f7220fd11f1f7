package config

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/common"
)

const maxRunners = 1000

// A decoder turns the values of a document into a Config, and adds what is wrong with them to its report.
type decoder struct {
	report *report
}

func (d decoder) decodeConfig(values table) *common.Config {
	config := &common.Config{}
	d.decodeTable(schema(), "", values, reflect.ValueOf(config).Elem())
	return config
}

// decodeTable fills a struct from a table. It goes on after a fault, so that all are reported at once.
// Each value that it reads is put back in its declared type, which is the form that gets saved.
func (d decoder) decodeTable(s *setting, path string, values table, target reflect.Value) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		at := JoinKey(path, key)
		if child := s.child(key); child != nil {
			values[key] = d.decode(child, at, values[key], target.FieldByIndex(child.field.Index))
			checkSupported(d.report, child.path, at, values[key])
		} else {
			checkUnknownKey(d.report, s, at, key, values[key])
		}
	}
}

func (d decoder) decode(s *setting, path string, value any, target reflect.Value) any {
	switch kind := target.Kind(); {
	case kind == reflect.Pointer:
		return d.decodePointer(s, path, value, target)
	case kind == reflect.Slice:
		return d.decodeList(s, path, value, target)
	case kind != reflect.Map && !s.isTable():
		return d.decodeScalar(s, path, value, target)
	}

	values, ok := value.(table)
	kind := wrongType
	if s.isMap() {
		kind = notATable
	}
	switch _, isList := value.([]table); {
	case isList:
		d.report.faultOf(kind, path, "is one table, not a list; write [%s] with single brackets", s.path)
	case !ok:
		d.report.faultOf(kind, path, "is %s where a table belongs; write its keys under %s", describe(value), s.header())
	case s.isMap():
		d.decodeMap(s, path, values, target)
	default:
		d.decodeTable(s, path, values, target)
	}
	return value
}

// decodePointer leaves the pointer nil for a wrong value, since a pointer to zero would be a setting of its own.
func (d decoder) decodePointer(s *setting, path string, value any, target reflect.Value) any {
	faults := len(d.report.faults)
	pointer := reflect.New(target.Type().Elem())
	value = d.decode(s, path, value, pointer.Elem())
	if s.isTable() || len(d.report.faults) == faults {
		target.Set(pointer)
	}
	return value
}

func (d decoder) decodeList(s *setting, path string, value any, target reflect.Value) any {
	list, ok := asList(value)
	text, isText := value.(string)
	switch {
	case s == runnerSchema() && len(list) > maxRunners:
		d.report.fault(path, "has %d entries; the limit is %d", len(list), maxRunners)
		return value
	case ok && s.tag("oneof") != "" && len(list) == 1 && list[0] == "":
		// Upstream's register writes this for an empty variable.
		return value
	case ok:
	case s.isTable():
		d.report.faultOf(wrongType, path, "is a list of tables; start each with %s, in double brackets", s.header())
		return value
	case isText && text == "":
		return value
	case isText && (s.tag("oneof") != "" || s.tag("check") != ""):
		// Where each element is checked, one alone cannot be mistaken for several.
		target.Set(reflect.MakeSlice(target.Type(), 1, 1))
		return []any{d.decode(s, path, value, target.Index(0))}
	default:
		d.report.faultOf(wrongType, path, "is %s where a list belongs; write %s = [...]", describe(value), s.key)
		return value
	}

	target.Set(reflect.MakeSlice(target.Type(), len(list), len(list)))
	for i, item := range list {
		list[i] = d.decode(s, nth(path, i), item, target.Index(i))
	}
	return list
}

func (d decoder) decodeMap(s *setting, path string, values table, target reflect.Value) {
	target.Set(reflect.MakeMapWithSize(target.Type(), len(values)))
	for _, key := range slices.Sorted(maps.Keys(values)) {
		at := JoinKey(path, key)
		if _, nested := values[key].(table); nested {
			d.report.faultOf(wrongType, at, "is a table where a value belongs; put a key that has dots in quotes")
			continue
		}
		if d.strayedInto(s, at, key, values[key]) {
			continue
		}
		value, err := convert(values[key], d.report.places[at].literal, s.elem())
		if err != nil {
			d.report.faultOf(kindOfFault(values[key], s.elem()), at, "%v", err)
			continue
		}
		values[key] = value
		target.SetMapIndex(reflect.ValueOf(key), reflect.ValueOf(value).Convert(s.elem()))
		if err := checkEntry(s, key, value); err != nil {
			d.report.fault(at, "%v", err)
		}
	}
}

// strayedInto notices a setting that was written below the header of a free-form table, and so
// became an entry of it. It reports whether that is certain enough to be a fault.
func (d decoder) strayedInto(s *setting, path, key string, value any) bool {
	home := s.parent.child(key)
	if home == nil || s.key == "items" || s.key == "volume_attributes" {
		return false
	}
	const advice = "is a setting of %s, but stands below the header %s; move it above that header"
	if _, err := convert(value, "", s.elem()); err != nil || (home.elem().Kind() != reflect.String && !isText(value)) {
		d.report.faultOf(kindOfFault(value, s.elem()), path, advice, s.parent.header(), s.header())
		return true
	}
	// A label may well be named "image" or "namespace".
	if strings.Contains(key, "_") || strings.HasPrefix(s.key, "node_") {
		d.report.warn(path, advice, s.parent.header(), s.header())
	}
	return false
}

func (d decoder) decodeScalar(s *setting, path string, value any, target reflect.Value) any {
	converted, err := convert(value, d.report.places[path].literal, target.Type())
	if err != nil {
		d.report.faultOf(kindOfFault(value, target.Type()), path, "%v", err)
		return value
	}
	converted, err = checkValue(s, converted)
	if err != nil {
		d.report.fault(path, "%v", err)
		return value
	}
	target.Set(reflect.ValueOf(converted).Convert(target.Type()))
	return converted
}
