package pack

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Debian's names for the directories of each machine's libraries.
var triplets = map[elf.Machine]string{elf.EM_X86_64: "x86_64-linux-gnu", elf.EM_AARCH64: "aarch64-linux-gnu"}

// AddProgram puts a program on the PATH, with its loader and libraries from the first Debian root that has each.
// It reads ELF headers, because ldd cannot look at another architecture's programs.
func (files Files) AddProgram(name string, data []byte, roots ...fs.FS) error {
	files[path.Join(binDir, name)] = File{Data: data, Executable: true}
	if err := files.addDependencies(data, roots); err != nil {
		return fmt.Errorf("finding the libraries of %s: %w", name, err)
	}
	return nil
}

// AddPrograms calls AddProgram for each of these files of this machine.
func (files Files) AddPrograms(programs []string, roots ...fs.FS) error {
	for _, program := range programs {
		data, err := os.ReadFile(program)
		if err != nil {
			return err
		}
		if err := files.AddProgram(filepath.Base(program), data, roots...); err != nil {
			return err
		}
	}
	return nil
}

func (files Files) addDependencies(data []byte, roots []fs.FS) error {
	program, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return err
	}
	section := program.Section(".interp")
	if section == nil {
		return nil // static
	}
	interp, err := section.Data()
	if err != nil {
		return err
	}
	loader := strings.Trim(string(interp), "/\x00")
	wanted, err := program.ImportedLibraries()
	if err != nil {
		return err
	}
	for wanted = append(wanted, path.Base(loader)); len(wanted) > 0; wanted = wanted[1:] {
		name := wanted[0]
		target := path.Join("usr/lib", name)
		if name == path.Base(loader) {
			target = loader
		}
		if _, added := files[target]; added {
			continue
		}
		data, err := readLibrary(name, program.Machine, roots)
		if err != nil {
			return err
		}
		files[target] = File{Data: data, Executable: true}
		library, err := elf.NewFile(bytes.NewReader(data))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		more, err := library.ImportedLibraries()
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		wanted = append(wanted, more...)
	}
	return nil
}

func readLibrary(name string, machine elf.Machine, roots []fs.FS) ([]byte, error) {
	triplet, known := triplets[machine]
	if !known {
		return nil, fmt.Errorf("programs for %s are not supported", machine)
	}
	for _, root := range roots {
		for _, dir := range []string{"usr/lib", "lib"} {
			if data, err := fs.ReadFile(root, path.Join(dir, triplet, name)); !errors.Is(err, fs.ErrNotExist) {
				return data, err
			}
		}
	}
	return nil, fmt.Errorf("%s is missing", name)
}
