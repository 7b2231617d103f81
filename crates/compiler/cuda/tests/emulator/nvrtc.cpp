// NVRTC, as g++. A program's image is the path of a shared object, which is kept with its source for later runs.
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <sstream>

#include "emulator.h"

struct _nvrtcProgram { std::string source, image, log; };

namespace nvrtc {

// What a GPU would fault on, or a compiler for it could exploit, traps.
constexpr const char* FLAGS =
    " -std=c++17 -shared -fPIC -pipe -w -fno-exceptions -fno-strict-aliasing -ffp-contract=off -mfma -mf16c"
    " -nostdlib -fno-asynchronous-unwind-tables -fsanitize-undefined-trap-on-error"
    " -fsanitize=alignment,shift-exponent,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow";

std::string contents(const std::string& path) {
  std::stringstream text;
  return text << std::ifstream(path).rdbuf(), text.str();
}

std::string for_the_cpu(std::string source) {
  const std::string declaration = "__shared__ __align__(16) u8 shared[";
  std::string exports;
  for (size_t at = 0, kernel = 0; (at = source.find(declaration, at)) != source.npos; ++kernel) {
    source[source.find(']', at)] = ')';
    source.replace(at, declaration.size(), "u8* const shared = machine->shared_memory(");
    exports += "EXPORT(kernel" + std::to_string(kernel) + ")\n";
  }
  return "#include \"" SOURCES "/builtins.h\"\n" + source + exports;
}

}  // namespace nvrtc

extern "C" {
using namespace nvrtc;

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int, const char* const*, const char* const*) {
  return *program = new _nvrtcProgram{source, "", ""}, NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int, const char* const*) {
  static std::atomic<int> compilations;
  // Unoptimised code is the quickest way through a small test; a model needs -O2.
  const char* const asked = getenv("TENSORKILN_EMULATOR_FLAGS");
  const std::string flags = FLAGS + std::string(" ") + (asked ? asked : "-O0");
  const std::string key = flags + contents(SOURCES "/builtins.h") + contents(SOURCES "/machine.h") + program->source;
  const std::string stem = KERNELS "/" + std::to_string(std::hash<std::string>()(key));
  program->image = stem + ".so";
  if (access(program->image.c_str(), R_OK) == 0) return NVRTC_SUCCESS;

  const std::string own = stem + "." + std::to_string(getpid()) + "." + std::to_string(compilations++);
  std::ofstream(stem + ".cu") << program->source;
  std::ofstream(own + ".cpp") << for_the_cpu(program->source);
  const int status = system(("g++" + flags + " '" + own + ".cpp' -lm -o '" + own + ".so' 2>'" + own + ".log'").c_str());
  program->log = contents(own + ".log");
  remove((own + ".log").c_str());
  if (status != 0) return NVRTC_ERROR_COMPILATION;
  remove((own + ".cpp").c_str());
  return rename((own + ".so").c_str(), program->image.c_str()), NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* bytes) { return *bytes = program->log.size() + 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { return strcpy(log, program->log.c_str()), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* bytes) { return *bytes = program->image.size() + 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) { return strcpy(image, program->image.c_str()), NVRTC_SUCCESS; }
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return delete *program, NVRTC_SUCCESS; }
}
