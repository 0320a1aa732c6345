# Builds for the architecture $CROSS with Debian's cross compiler, and runs tests under qemu-user.
set(triple $ENV{CROSS}-linux-gnu)
set(libraries ${CMAKE_CURRENT_LIST_DIR}/../build/libraries-$ENV{CROSS})

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR $ENV{CROSS})
set(CMAKE_C_COMPILER ${triple}-gcc)
set(CMAKE_CXX_COMPILER ${triple}-g++)
set(CMAKE_FIND_ROOT_PATH ${libraries})
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-$ENV{CROSS} -L /usr/${triple})
