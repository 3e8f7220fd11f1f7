package config

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

const maxRunners = 1000

// decodeTable fills a struct from a table. It goes on after a fault, so that all are reported at once.
// Each value that it reads is put back in its declared type, which is the form that gets saved.
func (r *report) decodeTable(s *setting, path string, values table, target reflect.Value) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		at := JoinKey(path, key)
		if child := s.child(key); child != nil {
			values[key] = r.decode(child, at, values[key], target.FieldByIndex(child.field.Index))
			r.checkSupported(child.path, at, values[key])
		} else {
			r.unknownKey(s, at, key, values[key])
		}
	}
}

func (r *report) decode(s *setting, path string, value any, target reflect.Value) any {
	switch kind := target.Kind(); {
	case kind == reflect.Pointer:
		return r.decodePointer(s, path, value, target)
	case kind == reflect.Slice:
		return r.decodeList(s, path, value, target)
	case kind != reflect.Map && !s.isTable():
		return r.decodeScalar(s, path, value, target)
	}

	values, ok := value.(table)
	kind := wrongType
	if s.isMap() {
		kind = notATable
	}
	switch _, isList := value.([]table); {
	case isList:
		r.faultOf(kind, path, "is one table, not a list; write [%s] with single brackets", s.path)
	case !ok:
		r.faultOf(kind, path, "is %s where a table belongs; write its keys under %s", describe(value), s.header())
	case s.isMap():
		r.decodeMap(s, path, values, target)
	default:
		r.decodeTable(s, path, values, target)
	}
	return value
}

// decodePointer leaves the pointer nil for a wrong value, since a pointer to zero would be a setting of its own.
func (r *report) decodePointer(s *setting, path string, value any, target reflect.Value) any {
	faults := len(r.faults)
	pointer := reflect.New(target.Type().Elem())
	value = r.decode(s, path, value, pointer.Elem())
	if s.isTable() || len(r.faults) == faults {
		target.Set(pointer)
	}
	return value
}

func (r *report) decodeList(s *setting, path string, value any, target reflect.Value) any {
	list, ok := asList(value)
	text, isText := value.(string)
	switch {
	case s == runnerSchema() && len(list) > maxRunners:
		r.fault(path, "has %d entries; the limit is %d", len(list), maxRunners)
		return value
	case ok && s.tag("oneof") != "" && len(list) == 1 && list[0] == "":
		// Upstream's register writes this for an empty variable.
		return value
	case ok:
	case s.isTable():
		r.faultOf(wrongType, path, "is a list of tables; start each with %s, in double brackets", s.header())
		return value
	case isText && text == "":
		return value
	case isText && (s.tag("oneof") != "" || s.tag("check") != ""):
		// Where each element is checked, one alone cannot be mistaken for several.
		target.Set(reflect.MakeSlice(target.Type(), 1, 1))
		return []any{r.decode(s, path, value, target.Index(0))}
	default:
		r.faultOf(wrongType, path, "is %s where a list belongs; write %s = [...]", describe(value), s.key)
		return value
	}

	target.Set(reflect.MakeSlice(target.Type(), len(list), len(list)))
	for i, item := range list {
		list[i] = r.decode(s, nth(path, i), item, target.Index(i))
	}
	return list
}

func (r *report) decodeMap(s *setting, path string, values table, target reflect.Value) {
	target.Set(reflect.MakeMapWithSize(target.Type(), len(values)))
	for _, key := range slices.Sorted(maps.Keys(values)) {
		at := JoinKey(path, key)
		if _, nested := values[key].(table); nested {
			r.faultOf(wrongType, at, "is a table where a value belongs; put a key that has dots in quotes")
			continue
		}
		if r.strayedInto(s, at, key, values[key]) {
			continue
		}
		value, err := convert(values[key], r.places[at].literal, s.elem())
		if err != nil {
			r.faultOf(kindOfFault(values[key], s.elem()), at, "%v", err)
			continue
		}
		values[key] = value
		target.SetMapIndex(reflect.ValueOf(key), reflect.ValueOf(value).Convert(s.elem()))
		if err := checkEntry(s, key, value); err != nil {
			r.fault(at, "%v", err)
		}
	}
}

// strayedInto notices a setting that was written below the header of a free-form table, and so
// became an entry of it. It reports whether that is certain enough to be a fault.
func (r *report) strayedInto(s *setting, path, key string, value any) bool {
	home := s.parent.child(key)
	if home == nil || s.key == "items" || s.key == "volume_attributes" {
		return false
	}
	const advice = "is a setting of %s, but stands below the header %s; move it above that header"
	if _, err := convert(value, "", s.elem()); err != nil || (home.elem().Kind() != reflect.String && !isText(value)) {
		r.faultOf(kindOfFault(value, s.elem()), path, advice, s.parent.header(), s.header())
		return true
	}
	// A label may well be named "image" or "namespace".
	if strings.Contains(key, "_") || strings.HasPrefix(s.key, "node_") {
		r.warn(path, advice, s.parent.header(), s.header())
	}
	return false
}

func (r *report) decodeScalar(s *setting, path string, value any, target reflect.Value) any {
	converted, err := convert(value, r.places[path].literal, target.Type())
	if err != nil {
		r.faultOf(kindOfFault(value, target.Type()), path, "%v", err)
		return value
	}
	converted, err = checkValue(s, converted)
	if err != nil {
		r.fault(path, "%v", err)
		return value
	}
	target.Set(reflect.ValueOf(converted).Convert(target.Type()))
	return converted
}
