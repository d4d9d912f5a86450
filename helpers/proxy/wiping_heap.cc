// Real values pass through the strings of Beast and Protocol Buffers, where no Secret can hold
// them. So this program wipes all that it deletes.

#include <malloc.h>

#include <cstdlib>
#include <cstring>
#include <new>

void* operator new(size_t size) {
  void* block = malloc(size == 0 ? 1 : size);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept {
  if (block == nullptr) return;
  explicit_bzero(block, malloc_usable_size(block));
  free(block);
}

void operator delete(void* block, size_t) noexcept { operator delete(block); }
